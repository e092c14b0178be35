"""Saves the logs of a job's pods before they are deleted.

selection   which logs of a pod are saved (pure)
record      the job's SavedLogs, and what fits in it
copying     reads one log, into the data store and a buffer for its end
saver       runs the copies in the background, and says when pods may go
"""

from reconcilers.jobs.logs.copying import LogStore
from reconcilers.jobs.logs.saver import PERMISSIONS, LogSaver, SaveLogs
from reconcilers.jobs.logs.selection import Keep
from reconcilers.jobs.logs.settings import LogSavingSettings

__all__ = ["PERMISSIONS", "Keep", "LogSaver", "LogSavingSettings", "LogStore", "SaveLogs"]
