"""Loading a model by its name: `forms.py` has each form of model, and the other files read their files."""
