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
