"""Tells teams and administrators where each queue stands: in QueueReports, Queues and metrics."""

from reconcilers.reports.reporter import PERMISSIONS, Reporter

__all__ = ["PERMISSIONS", "Reporter"]
