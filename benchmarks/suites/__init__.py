"""Each module has `async def run(repeats) -> list[Figure]`, and its docstring is its title."""
