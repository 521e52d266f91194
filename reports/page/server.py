"""HTTP for the page: who may read, and which view answers."""

import asyncio
import hmac
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from importlib.resources import files
from socket import socket
from threading import Thread
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler
from clickhouse_connect.driver.exceptions import ClickHouseError

from jobmeter.reports.page.settings import is_loopback
from jobmeter.reports.page.views import DOWNLOADS, NotFoundError, Query, Views, notice
from jobmeter.reports.render import MEDIA_TYPES
from jobmeter.schemas.errors import JobmeterError

T = TypeVar("T")

READERS = 2  # at once, so that many open tabs cannot starve the pipeline of ClickHouse

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger(__name__)


@contextmanager
def serving(views: Views, listener: socket, token: str) -> Iterator[None]:
    """Answer from threads of its own until the block ends."""
    loop = asyncio.new_event_loop()
    with closing(loop), ThreadPoolExecutor(READERS) as pool:
        site = _Site(views, pool, token, *listener.getsockname()[:2])
        # No access log: a first visit has the token in its address.
        runner = web.AppRunner(site.app, access_log=None, shutdown_timeout=2, handler_cancellation=True)
        thread = Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
            asyncio.run_coroutine_threadsafe(web.SockSite(runner, listener).start(), loop).result()
            yield
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


class _Site:
    def __init__(self, views: Views, pool: ThreadPoolExecutor, token: str, host: str, port: int) -> None:
        self._views, self._pool, self._token = views, pool, token
        self._local = is_loopback(host)
        self._cookie = f"jobmeter-{port}"  # browsers share a host's cookies among its ports

        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            response = self._turn_away(request) or await self._answer(request, handler)
            response.headers.update(_HEADERS)
            return response

        self.app = web.Application(middlewares=[guard])
        for path, view in {"/": views.overview, "/jobs": views.job_list, "/job": views.job}.items():
            self.app.router.add_get(path, partial(self._view, view))
        self.app.router.add_get(f"/usage.{{output:{'|'.join(DOWNLOADS)}}}", self._download)
        self.app.router.add_get("/live.js", self._script)

    def _turn_away(self, request: web.Request) -> web.Response | None:
        """Other users of a machine can reach its loopback, so the token is needed there too."""
        if self._local and not _names_loopback(request.host):  # a foreign site's name, pointed here
            return _notice(403, "Wrong address", "Open this page as localhost or 127.0.0.1.")
        if self._is_token(request.query.get("token", "").strip()):
            # Only a route's own path is repeated, so this cannot lead to another site.
            path = "/" if request.match_info.http_exception else request.path
            rest = urlencode({key: value for key, value in request.query.items() if key != "token"})
            response = web.Response(status=303, headers={"Location": f"{path}?{rest}".removesuffix("?")})
            response.set_cookie(self._cookie, self._token, httponly=True, samesite="Lax")
            return response
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self._is_token(request.cookies.get(self._cookie, "")) or self._is_token(bearer):
            return None
        wrong = "That token is wrong, or is from before a restart. " if "token" in request.query else ""
        text = f"{wrong}Run “jobmeter page” for a link that signs you in, or paste the token here."
        kept = {key: value for key, value in request.query.items() if key != "token"}
        page = notice("Sign in", text, sign_in=kept)
        return web.Response(
            status=401, text=page, content_type="text/html", headers={"WWW-Authenticate": "Bearer"}
        )

    def _is_token(self, text: str) -> bool:
        return text.isascii() and hmac.compare_digest(text, self._token)

    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPException as error:
            return _notice(error.status, error.reason, "There is nothing to show at this address.")
        except NotFoundError as error:
            return _notice(404, "Not found", str(error))
        except JobmeterError as error:
            return _notice(400, "That cannot be shown", str(error))
        except ClickHouseError as error:
            log.warning("The page could not read the store: %s", str(error).splitlines()[0][:300])
            return _notice(503, "The store does not answer", "Reload in a moment. The log has the cause.")
        except Exception:
            log.exception("The page failed on %s.", request.path)
            return _notice(500, "Something went wrong", "The log has the cause.")

    async def _view(self, view: Callable[[Query], str], request: web.Request) -> web.Response:
        return web.Response(text=await self._in_turn(view, request), content_type="text/html")

    async def _download(self, request: web.Request) -> web.Response:
        output = request.match_info["output"]
        name, content = await self._in_turn(partial(self._views.download, output), request)
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return web.Response(body=content, content_type=MEDIA_TYPES[output], headers=headers)

    async def _script(self, _: web.Request) -> web.Response:
        text = (files(__package__) / "static" / "live.js").read_text(encoding="utf-8")
        return web.Response(text=text, content_type="text/javascript")

    async def _in_turn(self, view: Callable[[Query], T], request: web.Request) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, view, dict(request.query))


def _names_loopback(header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{header}").hostname or "")
    except ValueError:
        return False


def _notice(status: int, title: str, text: str) -> web.Response:
    return web.Response(status=status, text=notice(title, text), content_type="text/html")
