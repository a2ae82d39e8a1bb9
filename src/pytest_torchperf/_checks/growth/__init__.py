"""The rules for memory and handles that grow, their excuses and their causes."""
