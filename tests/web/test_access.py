"""Who may reach which route: roles, sessions, trusted proxies and requests from other sites."""

from harness.web import Client, serving
from skewlight.audit import accounts
from tests.web.routes import ADMIN_PATHS, AS_BROWSER, ROUTES, UNLISTED_ROUTES


def test_every_route_needs_rights(small_log):
    roles = "ingest", "viewer", "reviewer", "admin"
    tokens = {role: accounts.add(small_log.database, role, role, "test") for role in roles}
    assert not any(token.encode() in small_log.everything() for token in tokens.values())
    plan = {"roles": ["web", "consumer"], "sources": ["http"], "host": "0.0.0.0"}
    with serving(small_log.database, keys=small_log.keys.folder.parent, **plan) as web:

        def status(token, method, path):
            with Client(web.url, token) as client:
                return client.request(method, path, json={}, allow_redirects=False).status_code

        assert len(ROUTES) > 25
        for route in [*ROUTES, *UNLISTED_ROUTES]:
            method, path = route
            assert status(None, *route) == status("wrong", *route) == 401, route
            if path not in ("/sign-in", "/sign-out"):
                assert status(tokens["ingest"], *route) == 403, route
                assert method == "GET" or status(tokens["viewer"], *route) == 403, route
                assert (status(tokens["reviewer"], *route) == 403) == (path in ADMIN_PATHS), route
                assert status(tokens["admin"], *route) in (200, 201, 404, 422), route
        assert status(None, "POST", "/events") == 401
        assert status(tokens["ingest"], "POST", "/events") == 200
        for role in "viewer", "reviewer", "admin":
            assert status(tokens[role], "POST", "/events") == 403, role
        for path in "/healthz", "/readyz", "/metrics":
            assert status(None, "GET", path) == 200, path


def test_off_loopback_nobody_is_let_in_even_without_accounts(small_log):
    with serving(small_log.database, host="0.0.0.0") as web:
        assert web.get("/api/records").status_code == 401


def test_on_loopback_other_sites_get_nothing(small_log):
    with serving(small_log.database) as web:
        assert web.get("/api/records").ok
        for headers in [
            {"Host": "rebound.example"},
            {"Host": "localhost.example"},
            {"X-Forwarded-For": "203.0.113.7"},
            {"Origin": "http://other.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
            {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
        ]:
            for method, path in [*ROUTES, *UNLISTED_ROUTES]:
                answer = web.request(method, path, headers=headers)
                assert answer.status_code == 403, (path, headers)
        assert web.get("/metrics", headers={"Host": "rebound.example"}).status_code == 403
        link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
        assert web.get("/queue", headers=link).ok
        assert web.post("/api/exports", headers=link).status_code == 403
        assert "frame-ancestors 'none'" in web.get("/").headers["Content-Security-Policy"]


def test_a_session_starts_with_a_token_and_ends_on_sign_out_or_removal(small_log):
    with serving(small_log.database) as server, Client(server.url) as web:
        token = accounts.add(small_log.database, "first", "viewer", "test")
        assert "Sign in" in web.get("/queue", headers=AS_BROWSER).text

        def sign_in(token, destination="/queue"):
            return web.post(
                "/sign-in", {"token": token}, params={"next": destination}, allow_redirects=False
            )

        assert sign_in("wrong").status_code == 401
        assert sign_in("x" * 20_000).status_code == 413
        for destination in "//other.example", "https://other.example", "/\\other.example":
            assert sign_in(token, destination).headers["Location"] == "/"
        signed_in = sign_in(token)
        assert signed_in.headers["Location"] == "/queue"
        assert "HttpOnly" in signed_in.headers["Set-Cookie"]
        cookies = dict(web.cookies)
        assert web.get("/api/records").ok
        assert not any(value.encode() in small_log.everything() for value in cookies.values())
        web.post("/sign-out")
        assert web.get("/api/records", cookies=cookies).status_code == 401
        sign_in(token)
        accounts.add(small_log.database, "second", "admin", "test")
        accounts.remove(small_log.database, "first", "test")
        assert web.get("/api/records").status_code == 401


def test_only_a_trusted_proxy_may_name_people(small_log):
    accounts.add(small_log.database, "known", "reviewer", "test")

    def post_verdict(web, name):
        headers = {"X-Forwarded-User": name, "X-Forwarded-For": "10.1.2.3"}
        return web.post("/api/records/1/verdicts", json={"verdict": "correct"}, headers=headers)

    with serving(small_log.database, trusted_proxies=["10.0.0.0/8"]) as web:
        assert post_verdict(web, "known").status_code == 401
    with serving(small_log.database, trusted_proxies=["127.0.0.1"]) as web:
        assert post_verdict(web, "known").status_code == 201
        assert post_verdict(web, "other").status_code == 403
        assert post_verdict(web, "").status_code == 401
        record = web.json("GET", "/api/records/1", headers={"X-Forwarded-User": "other"})
        assert record["verdicts"][0]["reviewer"] == "known"
