"""Generate python.md and command.md from the code. Run it with `make docs`."""

import inspect
import re
from collections import defaultdict
from pathlib import Path

import typer.main

import prefs_recs as pr
from prefs_recs.cli import app

GENERATED_NOTICE = "This page is generated from the code by `make docs`."
PANEL_NOTICE = "A command accepts only those of these options that its own section lists."
# The docstring section that `document_options` appends. Its first entry is `user_col`.
LOAD_OPTIONS_SECTION = re.compile(r"\n\n.*:\n {4}user_col: (?s:.*)")
DOCUMENTED_MEMBERS = {
    "Recommender": "fit update recommend recommend_for recommend_popular recommend_together "
    "score_pairs answer similar_items similar_users audience predict save data spec resolved "
    "get_chosen_params settings supports learn learn_more iter_epochs score score_profiles "
    "score_session score_sequences predict_ratings state probe_settings restore vectors "
    "score_terms derived_settings search_space memory_needed learning_curve",
    "Interactions": "summary to_frame weights weigh item_counts target_matrix",
    "Evaluation": "users to_dict",
    "Comparison": "table tests by_activity by_popularity failures write to_dict",
    "Tuning": "metrics to_dict",
}


def get_rejected_params(function):
    """Return the inherited keywords of a model class that it rejects."""
    return {"half_life"} if getattr(function, "trend_policy", None) == "never" else set()


def list_load_options(function):
    """Return the keywords that `document_options` added to a function other than `pr.load`."""
    section = LOAD_OPTIONS_SECTION.search(inspect.getdoc(function) or "")
    if function is pr.load or not section:
        return []
    return re.findall(r"^ {4}(\w+): ", section[0], flags=re.MULTILINE)


def format_signature(name, function):
    """Return the signature without annotations. Only `pr.load` lists the load options."""
    load_options = list_load_options(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in {"self", *load_options, *get_rejected_params(function)}
    ]
    if load_options:
        parameters.append(inspect.Parameter("load_options", inspect.Parameter.VAR_KEYWORD))
    return f"{name}{inspect.Signature(parameters)}"


def format_docstring(member):
    """Convert a Google-style docstring to Markdown. Only `pr.load` lists the load options."""
    text = inspect.getdoc(member) or ""
    if load_options := list_load_options(member):
        text = LOAD_OPTIONS_SECTION.sub("", text)
        _, *all_options = inspect.signature(pr.load).parameters
        if missing := [f"`{name}`" for name in all_options if name not in load_options]:
            text += f"\n\n`load_options` are those of `pr.load`, except {', '.join(missing)}."
    text = re.sub(r"\n {8}", " ", text)  # Join the continuation lines of an entry.
    for name in get_rejected_params(member):
        text = re.sub(rf"\n {{4}}{name}: .*", "", text)
    text = re.sub(r"^(Returns|Yields):\n {4}", r"\1: ", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4}(\*{0,2}\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^(Args|Attributes):\n", "", text, flags=re.MULTILINE)
    return text.replace(":\n- ", ":\n\n- ")  # A Markdown list needs a blank line before it.


def render_python_reference():
    paragraphs = [
        "# Python reference",
        f"The names below assume `import prefs_recs as pr`. {GENERATED_NOTICE}",
    ]
    for name in pr.__all__:
        if name == "__version__":
            continue
        exported = getattr(pr, name)
        paragraphs.append(f"## {name}")
        if name not in DOCUMENTED_MEMBERS and name != "PrefsError":
            paragraphs.append(f"`{format_signature(f'pr.{name}', exported)}`")
        paragraphs.append(format_docstring(exported))
        for member_name in DOCUMENTED_MEMBERS.get(name, "").split():
            member = getattr(exported, member_name)
            heading = format_signature(member_name, member) if callable(member) else member_name
            paragraphs += [f"**`{heading}`**", format_docstring(member)]
    return "\n\n".join(paragraphs) + "\n"


def format_option_table(options):
    rows = ["| Option | Description |", "| --- | --- |"]
    for option in options:
        if option.param_type_name == "argument":
            names = option.metavar.split("|")
        else:
            names = option.opts + option.secondary_opts
        default = option.show_default if isinstance(option.show_default, str) else option.default
        default_note = "" if default is None or default is False else f" Default: {default}."
        rows.append(f"| `{', '.join(names)}` | {option.help}{default_note} |")
    return "\n".join(rows)


def render_command_reference():
    """Return command.md. The options of each help panel are described once, at the end."""
    paragraphs = ["# Command reference", GENERATED_NOTICE]
    options_by_panel = defaultdict(dict)
    for name, command in typer.main.get_command(app).commands.items():
        command_options, flags_by_panel = [], defaultdict(list)
        for option in command.params:
            if panel := option.rich_help_panel:
                options_by_panel[panel][option.name] = option
                flags_by_panel[panel].append(f"`{option.opts[0]}`")
            else:
                command_options.append(option)
        paragraphs += [f"## prefs {name}", command.help]
        if command_options:
            paragraphs.append(format_option_table(command_options))
        for panel, flags in flags_by_panel.items():
            anchor = panel.lower().replace(" ", "-")
            paragraphs.append(f"[{panel}](#{anchor}) options: {', '.join(flags)}.")
    for panel, options in options_by_panel.items():
        paragraphs += [f"## {panel}", PANEL_NOTICE, format_option_table(options.values())]
    return "\n\n".join(paragraphs) + "\n"


PAGE_RENDERERS = {"python.md": render_python_reference, "command.md": render_command_reference}

if __name__ == "__main__":
    for file_name, render_page in PAGE_RENDERERS.items():
        Path(__file__).with_name(file_name).write_text(render_page(), encoding="utf-8")
