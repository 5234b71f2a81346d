from flowq.cli import main

main(prog_name="flowq")
