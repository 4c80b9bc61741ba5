"""Jobs on the books as a whole: the pipeline, imports, checks, backups, archives and the demo."""
