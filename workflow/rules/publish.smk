import html


rule export_run:
    """Write a run's certificate, beside all that is needed to check and use it."""
    input:
        bound=bridge.input("run", "bounds"),
        made=bridge.made_files("run"),
    output:
        report(
            PATTERNS["run"][0],
            caption="../report/certificate.rst",
            category="Certificates",
            labels={"run": "{name}"},
        ),
    log:
        "results/logs/export_run/{name}.log",
    wildcard_constraints:
        name=NAME_PATTERN,
    localrule: True
    conda:
        ENVIRONMENT
    params:
        step=bridge.command("run"),
    shell:
        "{params.step} --log {log:q}"


rule plot:
    """Draw a figure as PDF and PNG, with its numbers as CSV and its caption."""
    input:
        runs=bridge.input("figure", "runs"),
        attacks=bridge.input("figure", "attacks"),
        bounds=bridge.input("figure", "bounds"),
        made=bridge.made_files("figure"),
    output:
        [
            report(
                pattern,
                caption="../report/figure.rst",
                category="Figures",
                labels={"figure": "{name}", "format": Path(pattern).suffix[1:]},
            )
            for pattern in PATTERNS["figure"][:3]
        ],
        PATTERNS["figure"][3:],
    log:
        "results/logs/plot/{name}.log",
    wildcard_constraints:
        name=NAME_PATTERN,
    localrule: True
    conda:
        ENVIRONMENT
    params:
        # The caption is one line of HTML, so that `--report` reads no markup in it.
        caption=bridge.from_stage(
            "figure", lambda stage: html.escape(" ".join(stage.settings.caption.split()))
        ),
        step=bridge.command("figure"),
    shell:
        "{params.step} --log {log:q}"


rule write_table:
    """Write a table as LaTeX and Markdown, with its numbers as CSV."""
    input:
        runs=bridge.input("table", "runs"),
        attacks=bridge.input("table", "attacks"),
        bounds=bridge.input("table", "bounds"),
        made=bridge.made_files("table"),
    output:
        PATTERNS["table"],
    log:
        "results/logs/write_table/{name}.log",
    wildcard_constraints:
        name=NAME_PATTERN,
    localrule: True
    conda:
        ENVIRONMENT
    params:
        step=bridge.command("table"),
    shell:
        "{params.step} --log {log:q}"


rule collect_runs:
    """Write the config's runs as one table, with a row for each run at each radius."""
    input:
        runs=bridge.input("results", "runs"),
        made=bridge.made_files("results"),
    output:
        PATTERNS["results"],
    log:
        "results/logs/collect_runs/{name}.log",
    wildcard_constraints:
        name=ALL_RUNS,
    localrule: True
    conda:
        ENVIRONMENT
    params:
        step=bridge.command("results"),
    shell:
        "{params.step} --log {log:q}"
