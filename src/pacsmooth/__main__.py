from pacsmooth.cli import main

main()
