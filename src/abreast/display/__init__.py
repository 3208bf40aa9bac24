"""Drawing of reports, traces and progress. It reads a report's fields, and imports rich only for progress bars."""
