"""Tasks: validated requests, divided into work items that any worker can run."""
