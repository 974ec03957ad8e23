from slicewise_api.cli import app

if __name__ == "__main__":
    app(prog_name="slicewise")
