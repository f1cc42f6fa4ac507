"""What must outlive the process: tables of records, written behind and committed in order."""
