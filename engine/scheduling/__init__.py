"""Who is served when. Nothing here holds a tensor, so tests run it on a fake clock."""
