"""Programs on `controller` that exist only to be measured."""
