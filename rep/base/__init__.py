"""What every layer needs: the root error, time, and owned tasks."""
