"""Reading SQL, and writing it again with a chosen plan. Nothing here opens a connection."""
