import re


def test_the_root_leads_to_the_console_whose_files_need_no_key(open_api):
    http = open_api(auth=True).http
    page = http.get("/")
    assert (page.url.path, page.headers["content-type"]) == ("/console", "text/html; charset=utf-8")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    names = re.findall(r'"/console/([^"]+)', page.text)
    for name in names:
        file = http.get(f"/console/{name}").raise_for_status()
        names += set(re.findall(r'from "\./([^"]+)', file.text)).difference(names)
    assert {"console.css", "main.js", "why.js"} < set(names)
    assert http.get("/console/__init__.py").status_code == 404
