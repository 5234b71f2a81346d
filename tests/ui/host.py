"""An application that mounts the UI under a sub-path. A cookie says who its user is."""

from fastapi import FastAPI

import flowq.ui

PATH = "/ops/flowq"


async def authorize(request, action, run):
    match user := request.cookies.get("user"):
        case "viewer":
            return user if action == "read" else None
        case "acme":
            return flowq.ui.Person(user, tenant="acme")
        case "picky":
            return None if run and "private" in run.tags else user
        case "careless":
            return True
    return user


app = FastAPI()
app.mount(PATH, flowq.ui.app(authorize, hosts=["ops.example.com"]))
