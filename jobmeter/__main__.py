from jobmeter.cli import main

main()
