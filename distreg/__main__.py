from distreg.cli import main

main()
