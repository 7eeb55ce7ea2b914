"""`python -m jaxdigits`"""

from jaxdigits.cli import main

main()
