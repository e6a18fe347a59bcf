"""A batch's report. `report` gives it as JSON, `printout` lays that out to print, and `rows` is its CSV."""

from pillgate.records.audit import stored_batch
from pillgate.records.report.challenges import challenge_result, is_all_caught, past_challenges
from pillgate.records.report.summary import report
from pillgate.records.times import iso

__all__ = ["challenge_result", "is_all_caught", "iso", "past_challenges", "report", "stored_batch"]
