"""The numbers behind figures, and their drawing."""
