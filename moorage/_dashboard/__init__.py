"""`moorage dashboard`: a page on the user's own machine, served with the user's own rights.

cache    watches what the user may read
pages    turn the cache into the JSON of each page. They are pure
api      the routes of those pages, of logs and of actions
guard    who may ask, and what the browser may do with the answer
server   listens, and opens the browser
static   the page itself
"""

from moorage._dashboard.server import listening, serve

__all__ = ["listening", "serve"]
