"""One message a day, and the daily figures of the dashboard."""
