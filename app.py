"""The entry point of ViT Explorer. Start it with `streamlit run app.py`."""

import sys

if sys.version_info < (3, 15):  # noqa: UP036 (this file must also run on an older Python)
    from starlette.responses import PlainTextResponse

    message = (
        "ViT Explorer needs Python 3.15 or newer, not {}.{}: start it with python3.15 or, on "
        "Community Cloud, deploy it again and choose 3.15 under Advanced settings."
    ).format(*sys.version_info)
    print(message, file=sys.stderr, flush=True)
    app = PlainTextResponse(message)  # served at every URL, since Community Cloud hides errors
else:
    import streamlit as st

    from vitui.app import startup, warm_up
    from vitui.app.layout import shell
    from vitui.server import internals, process, upload_route
    from vitui.server.access import LocalOnlyMiddleware

    if internals.is_serving():
        shell.render_app()
    else:  # Streamlit imports this file once before it serves, since it assigns an st.App
        process.configure_process()
        startup.validate_options()
        app = st.App(
            __file__,
            lifespan=startup.lifespan,
            middleware=[
                internals.create_middleware(LocalOnlyMiddleware),
                internals.create_middleware(warm_up.FirstPageMiddleware),
            ],
            routes=[upload_route.create_route()],
        )
