"""Books a change to an execution, as ledger entries and as signed lines of the log."""
