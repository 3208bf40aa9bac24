"""Drawing of reports, traces and progress. It knows only `report`, and imports rich only when it draws."""
