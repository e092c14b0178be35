"""A dispatcher for several clusters: the hub, which sends each AppWrapper to one of its spokes."""
