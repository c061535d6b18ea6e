"""The notebooks' reports, and the files beside a certificate. Nothing here imports torch."""
