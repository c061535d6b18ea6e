"""Settings, the plan, stored artifacts, and the work of each stage."""
