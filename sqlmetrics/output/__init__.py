"""Text formats and terminal tables. Each escapes user data, so that it is never interpreted."""
