"""Check a backward and name its mistake: probe, diagnose, report."""

from manual_bp.checker.checking import check
from manual_bp.checker.report import KINDS, Finding, Report

__all__ = ["KINDS", "Finding", "Report", "check"]
