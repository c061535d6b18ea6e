"""The config's sections, their validation, and the settings of each kind of stage."""
