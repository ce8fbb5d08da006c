from dyna_cpm.app.cli import run

run()
