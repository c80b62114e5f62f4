"""Records a run to disk: input scripts, frame captures, videos and exported media."""
