"""The six screens. They only read: their forms post to the API."""
