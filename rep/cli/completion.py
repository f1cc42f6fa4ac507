"""`rep completion`"""

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a shell script that sets up tab completion.

    It completes commands, flags and names. To use it:

    \b
      eval "$(rep completion bash)"    # in ~/.bashrc
      eval "$(rep completion zsh)"     # in ~/.zshrc, after compinit
      rep completion fish | source     # in ~/.config/fish/config.fish
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    click.echo(kind(ctx.find_root().command, {}, "rep", "_REP_COMPLETE").source())
