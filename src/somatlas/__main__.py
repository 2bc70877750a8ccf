from somatlas.cli import main

main()
