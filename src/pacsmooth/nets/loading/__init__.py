"""From a model's name to a network. Each form of model has a file, which `forms.py` lists."""
