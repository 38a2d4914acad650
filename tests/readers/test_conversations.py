"""Conversations in the usual JSON layouts."""

import json

from t2t_lite.readers import conversations, text_lines


def test_roles_choose_the_replies_and_faulty_conversations_are_counted(tmp_path, caplog):
    roles = [("system", "Be kind."), ("user", "Hi"), ("Assistant", "Hello"), ("user", "Bye")]
    rows = [{"messages": [{"role": r, "content": c} for r, c in roles]}, ["alone"], ["a", "b", "c"]]
    (tmp_path / "file").write_text("\n".join(map(json.dumps, rows)))
    found = [vars(row[2]) for row in conversations.read(text_lines.whole_file(tmp_path / "file"))]
    assert found == [
        {"turns": ["Be kind. Hi", "Hello", "Bye"], "replies": [1]},
        {"turns": ["a", "b", "c"], "replies": [1, 2]},
    ]
    assert "with no reply (line 2)" in caplog.text
