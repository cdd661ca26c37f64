// Package recipes is the code of docs/recipes.md, to be copied and not imported. It is
// a module of its own, so that Weir's users do not depend on these frameworks.
package recipes
