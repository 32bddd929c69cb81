from selfgate.cli import main

main()
