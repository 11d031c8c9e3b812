def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the tests that would skip for want of a GPU")
