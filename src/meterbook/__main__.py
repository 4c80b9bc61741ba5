from meterbook.cli.main import main

main()
