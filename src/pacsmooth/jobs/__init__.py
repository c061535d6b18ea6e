"""What runs inside a job, around its step: the checks of its code and its device, and the preflight."""
