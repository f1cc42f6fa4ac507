"""Places work on cells as Diego does, with rules, plug-ins and explanations on top."""
