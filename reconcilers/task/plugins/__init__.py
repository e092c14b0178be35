"""The plugins that come with Moorage."""
