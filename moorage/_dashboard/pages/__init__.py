"""The JSON of each page. Times are seconds since the epoch, and the browser puts them in words."""
