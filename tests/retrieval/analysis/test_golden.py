"""Stores hold these tokens. If a case fails, release a new analyzer version rather than editing it."""

import pytest

from retrieval.analysis import CURRENT_VERSIONS, load_analyzer

GOLDEN = {
    "standard-1": {
        "The skies weren’t generously naïve": "the sky weren't generous naiv",
        "Caroline's Straße ＡＰＩ": "carolin strass api",
        "getUserName retry_queue": "getusernam getusername get user name retry_queue retri queue",
        "URLs OAuth2": "url urls oauth2 oauth o auth 2",
        "C++ C# ZX-4471 e-mail": "c++ c# zx-4471 zx 4471 e-mail email e mail",
        "v1.2.3 3.14 1,000 3f2a9c1d8e": "v1.2.3 v 1.2.3 1 1.2 2 3 3.14 3 1000 1 000 3f2a9c1d8e 3f2a9c1*",
        "ada@example.com": "ada@example.com ada example.com exampl com",
        "src/app.py": "src/app.py src app.py app py",
        "用Redis做数据库": "用 redi 做 数 据 库 做数 数据 据库 [数据库]",
        "資料庫遷移": "資 料 庫 遷 移 資料 料庫 庫遷 遷移",
        "データの 한국어": "デ ー タ デー ータ [データ] の 한 국 어 한국 국어 [한국어]",
        "Ёлка हिन्दी ที่นี่ 👍🏽": "елка हिन्दी ที่ นี่ ที่นี่ [ที่นี่] 👍",
    },
    "standard-2": {
        "The skies weren’t generously naïve": "the sky weren't generous naiv",
        "getUserName": "getusernam getusername get user name ~~getusernam",
        "ZX-4471": "zx-4471 zx 4471 ~zx4471",
        "資料庫遷移": "资 料 库 迁 移 资料 料库 库迁 迁移 [资料库] [迁移]",
        "Ask Will about IT?": "ask will about it ~^will ~^it ~?",
        "call (202) 555-0143": "call 202 555-0143 555 0143 ~2025550143 ~5550143 ~202555",
        "logged in to health care": "log in to health care ~login ~healthcar",
        "Die Häuser sind alt": "die hauser sind alt ~~haus ~~alt",
        "l'école des enfants": "ecol des enfant ~~ecol ~~enfant",
        "las canciones": "las cancion ~~cancion",
        "Priya Nandakumar": "priya nandakumar ~~priya ~~prii ~~priy ~~nandakumar ~~nandakum",
        "Москве والمدرسة 학교에": "москве والمدرسة 학 교 에 학교 교에 [학교에] ~~москв ~~والمدرس ~~مدرس",
    },
    "plain-1": {
        "The skies weren’t generously naïve": "the skies weren't generously naïve",
        "Caroline's Straße ＡＰＩ": "caroline's strasse ａｐｉ",
        "getUserName retry_queue URLs OAuth2": "getusername retry_queue urls oauth2",
        "C++ C# ZX-4471 e-mail": "c c zx 4471 e mail",
        "v1.2.3 3.14 1,000 3f2a9c1d8e": "v1 2 3 3 14 1 000 3f2a9c1d8e",
        "ada@example.com src/app.py": "ada example com src app py",
        "用Redis做数据库": "用 redis 做 数据库",
        "資料庫遷移": "資 料 庫 遷 移",
        "データの 한국어": "データの 한국어",
        "Ёлка हिन्दी ที่นี่ 👍🏽": "ёлка हिन्दी ที่นี่",
    },
}


@pytest.mark.parametrize("version", sorted({*GOLDEN, *CURRENT_VERSIONS.values()}))
def test_released_tokens_never_change(version):
    tokens = load_analyzer(version).tokens
    assert {text: " ".join(tokens(text)) for text in GOLDEN[version]} == GOLDEN[version]
