"""What joins the method to the store. The workflow's scripts are made of these."""
